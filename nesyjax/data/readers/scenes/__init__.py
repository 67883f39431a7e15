"""Annotated scenes: CLEVR's JSON, COCO and Pascal VOC."""

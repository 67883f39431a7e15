"""Annotated scenes: CLEVR's JSON, COCO, Pascal VOC and YOLO."""

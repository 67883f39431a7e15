"""Pretrained networks from the Hugging Face Hub or a folder, as frozen encoders."""

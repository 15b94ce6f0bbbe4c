"""The models under attack, which map raw text or [0, 1] pixels to logits."""

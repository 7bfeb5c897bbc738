"""Compose and edit images to order, without torch."""

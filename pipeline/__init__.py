"""Train a bundle from images and labels: DVC outside, Ray inside, MLflow alongside."""

from pipeline.environment import keep_private

keep_private()

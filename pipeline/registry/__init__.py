"""Bundles as versions of an MLflow registered model. See docs/registry.md."""

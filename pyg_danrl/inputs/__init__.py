"""What the default models read: features and structure, propagated along the relations."""

"""Users' tables: every cell read as text, then turned into ids, features, targets and splits."""

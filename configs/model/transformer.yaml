model:
  layer: hoplight.models.TransformerLayer

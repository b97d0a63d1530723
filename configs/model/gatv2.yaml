model:
  layer: hoplight.models.GATv2Layer

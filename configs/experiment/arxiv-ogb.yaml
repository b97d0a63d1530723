# The OGB leaderboard's baseline. Add --model sage or mlp for the others.
data: arxiv
model: gcn
model.unit_rows: false  # OGB's GraphSAGE has no L2 normalisation.

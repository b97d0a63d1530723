"""A short run in each mode of training. None has dropout, whose masks differ between devices."""

NODES = ["--data=npz", "--data.path=graph.npz"]
SAMPLED = [*NODES, "--data.fanout=[2,2]", "--data.batch_size=16"]
BATCHES = ["--data.batch_size=64"]
ONE_RANK = {
    "graphs": [*BATCHES, "--model=gcn"],
    "graphs with bonds": [*BATCHES, "--model=gin", "--model.edge_features=true", "--model.pooling=sum_and_mean"],
    "graphs, attention": [*BATCHES, "--model=transformer", "--model.class_weights=balanced"],
    "graphs, PyG's layer": [*BATCHES, "--model=torch_geometric.nn.GraphConv"],
    "full": [*NODES, "--model=gat"],
    "full with label inputs": NODES,
    "sampled": [*SAMPLED, "--model=sage"],
    "sampled, attention": [*SAMPLED, "--model=transformer"],
    "sampled with label inputs": SAMPLED,
    "links": [*NODES, "--task=link"],
}
TWO_RANKS = {"graphs on two ranks": [*BATCHES, "--model=gin"], "partitioned": [*NODES, "--model=gatv2"]}
COMMON = ["--model.num_layers=2", "--model.hidden_channels=8", "--model.norm=batch", "--trainer.max_epochs=2"]
COMMON += ["--model.dropout=0", "--model.input_dropout=0"]
COMMON += ["--baselines=false", "--trainer.logger=false", "--trainer.enable_progress_bar=false"]

"""The peer: 300 trees on Morgan counts and all of RDKit's descriptors. Prints its test predictions as JSON."""

import argparse
import json

import numpy as np
import pandas as pd
from rdkit import Chem, RDLogger
from rdkit.Chem import Descriptors, rdFingerprintGenerator
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("path", help="a table with the columns smiles and split; the others are targets")
parser.add_argument("--regression", action="store_true")
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()

RDLogger.DisableLog("rdApp.*")
frame = pd.read_csv(args.path).query("split != 'val'")
morgan = rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=2048)
molecules = [Chem.MolFromSmiles(text) for text in frame.pop("smiles")]
x = np.array(
    [[*morgan.GetCountFingerprintAsNumPy(m), *Descriptors.CalcMolDescriptors(m, 0).values()] for m in molecules]
)
x = np.nan_to_num(x).clip(-1e30, 1e30)
is_training = (frame.pop("split") == "train").to_numpy()

columns = []
for y in frame.to_numpy().T:
    rows = is_training & ~np.isnan(y)
    kind = RandomForestRegressor if args.regression else RandomForestClassifier
    trees = kind(300, random_state=args.seed).fit(x[rows], y[rows])
    columns.append(trees.predict(x[~is_training]) if args.regression else trees.predict_proba(x[~is_training])[:, 1])
print(json.dumps({"predictions": np.transpose(columns).tolist()}))

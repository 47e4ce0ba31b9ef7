import json
import os
from pathlib import Path

from churn import model

_, accuracy = model.train(*model.customers(2000))
Path(os.environ["SM_MODEL_DIR"], "metrics.json").write_text(json.dumps({"accuracy": accuracy}))

"""Run exported task models in a process that cannot import budgetlm or pydantic.

Each argument is a folder. `FOLDER.json` holds texts, and gets what the pipeline and ONNX answer.
"""

import json
import sys
from pathlib import Path

sys.modules["budgetlm"] = sys.modules["pydantic"] = None

import onnxruntime  # noqa: E402
import transformers  # noqa: E402

for folder in sys.argv[1:]:
    asked = json.loads((file := Path(f"{folder}.json")).read_text())
    answer = transformers.pipeline(asked["task"], folder, trust_remote_code=asked["trust"])
    found = {"pipeline": [answer(each, **asked["options"]) for each in asked["inputs"]]}
    if (graph := Path(folder, "onnx", "model.onnx")).exists():
        inputs = answer.tokenizer(asked["inputs"], padding=True, truncation=True)
        (logits,) = onnxruntime.InferenceSession(graph).run(None, dict(inputs))
        found["difference"] = abs(
            answer.model(**inputs.convert_to_tensors("pt")).logits.detach().numpy() - logits
        ).max()
    file.write_text(json.dumps(found, default=float))

"""Train an image classifier with Keras on a CPU. `--help` lists the flags."""

from __future__ import annotations

import os
import sys
from typing import Sequence

import arguments
from errors import TrainerError


def main(argv: Sequence[str]) -> int:
    """Run the trainer and return its exit status.

    Each module is imported only after the checks that do not need it, and TensorFlow is imported last.
    """
    try:
        options = arguments.parse(argv)

        from plan import make_plan

        plan = make_plan(options)

        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        os.environ.setdefault("NO_GCE_CHECK", "true")
        import loop

        loop.run(plan)
    except TrainerError as error:
        print("train.py: error:", " ".join(str(error).split()), file=sys.stderr)
        return error.status
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

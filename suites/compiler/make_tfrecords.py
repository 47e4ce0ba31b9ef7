"""Write tfrecords/ from the digits of suites/shared. Run it from the repository's root, with TensorFlow."""

from pathlib import Path

import numpy as np
import tensorflow as tf
from suites.shared.workloads.digits import read_mnist

HERE = Path(__file__).parent


def main() -> None:
    for split, digits in read_mnist(HERE.parent / "shared" / "mnist")._asdict().items():
        with tf.io.TFRecordWriter(str(HERE / "tfrecords" / f"{split}.tfrecord.gz"), "GZIP") as writer:
            for image, label in zip(*digits):
                example = tf.train.Example()
                pixels = np.rint(image * 255).astype(np.uint8)
                example.features.feature["image"].bytes_list.value.append(pixels.tobytes())
                example.features.feature["label"].int64_list.value.append(label)
                writer.write(example.SerializeToString(deterministic=True))


if __name__ == "__main__":
    main()

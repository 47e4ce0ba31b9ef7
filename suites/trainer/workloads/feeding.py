"""Build the input pipeline, which turns a split into micro-batches in the form that the model takes."""

from __future__ import annotations

import itertools
from typing import Iterator, Tuple

import data
import tensorflow as tf
from plan import Plan

Batch = Tuple[tf.Tensor, ...]  # images and labels, or empty if the graph generates its input

_SHUFFLE_BUFFER_SIZE = 4096
_FEATURES = {
    "image/encoded": tf.io.FixedLenFeature([], tf.string),
    "image/class/label": tf.io.FixedLenFeature([], tf.int64),
}
_no_autograph = tf.autograph.experimental.do_not_convert


def normalise(pixels: tf.Tensor, plan: Plan) -> tf.Tensor:
    scaled = tf.cast(pixels, tf.float32) / 255
    return tf.cast((scaled - plan.dataset.mean) / plan.dataset.deviation, plan.compute_dtype)


def for_transfer(pixels: tf.Tensor, plan: Plan) -> tf.Tensor:
    if plan.options.eight_bit_transfer or plan.options.fused_preprocessing:
        return pixels
    if plan.options.accelerator_side_preprocess:
        return tf.cast(pixels, plan.compute_dtype)
    return normalise(pixels, plan)


def random_batch(plan: Plan) -> Batch:
    size = plan.options.micro_batch_size
    pixels = tf.cast(tf.random.uniform([size, *plan.dataset.shape], 0, 256, tf.int32), tf.uint8)
    return for_transfer(pixels, plan), tf.random.uniform([size], 0, plan.dataset.classes, tf.int32)


def batches(plan: Plan, split: data.Split, *, training: bool) -> Iterator[Batch]:
    """Return an iterator over the split's micro-batches.

    In training it never ends, and the order of the examples does not depend on the batch size.
    """
    size = plan.options.micro_batch_size
    if isinstance(split, data.Synthetic):
        if training and plan.options.synthetic_data == "ipu":
            return itertools.repeat(())
        steps = tf.data.Dataset.range(split.count // size or 1).repeat(None if training else 1)
        return _iterate_or_refuse(steps.map(_no_autograph(lambda _: random_batch(plan))), plan)
    if isinstance(split, data.Arrays):
        examples = _from_arrays(plan, split, training)
    else:
        examples = _from_records(plan, split, training)
    batched = examples.batch(size, drop_remainder=training)
    ready = batched.map(_no_autograph(lambda pixels, labels: (for_transfer(pixels, plan), labels)))
    return _iterate_or_refuse(ready.prefetch(1), plan)


def _iterate_or_refuse(dataset: tf.data.Dataset, plan: Plan) -> Iterator[Batch]:
    try:
        yield from dataset
    except (tf.errors.DataLossError, tf.errors.InvalidArgumentError) as error:
        cause = error.message.rpartition("}} ")[2].partition("[[")[0].partition("[Op:")[0]
        raise data.damaged(f"a record in {plan.options.dataset_path}", cause.strip(". \n\t")) from None


def _from_arrays(plan: Plan, split: data.Arrays, training: bool) -> tf.data.Dataset:
    examples = tf.data.Dataset.from_tensor_slices((split.images, split.labels))
    return examples.shuffle(split.count, seed=plan.options.seed).repeat() if training else examples


def _from_records(plan: Plan, split: data.Records, training: bool) -> tf.data.Dataset:
    seed = plan.options.seed
    files = tf.data.Dataset.from_tensor_slices([str(path.absolute()) for path in split.files])
    records = tf.data.TFRecordDataset(files.shuffle(len(split.files), seed=seed) if training else files)
    if training:
        records = records.shuffle(_SHUFFLE_BUFFER_SIZE, seed=seed).repeat()

    def decode(index: tf.Tensor, record: tf.Tensor) -> Batch:
        example = tf.io.parse_single_example(record, _FEATURES)
        label = tf.cast(example["image/class/label"], tf.int32) - 1
        known = (label >= 0) & (label < plan.dataset.classes)
        with tf.control_dependencies([tf.Assert(known, ["its label is not from 1 to 1000"])]):
            image = tf.io.decode_jpeg(example["image/encoded"], channels=3)
        crop_seed = tf.stack([tf.constant(seed, tf.int64), index]) if training else None
        return _crop(image, plan.dataset.side, crop_seed), label

    return records.enumerate().map(_no_autograph(decode), num_parallel_calls=tf.data.AUTOTUNE)


def _crop(image: tf.Tensor, side: int, crop_seed: tf.Tensor | None) -> tf.Tensor:
    """Scale the shorter edge to 8/7 of `side`, then crop a square.

    With a seed, the crop is random and may be flipped. Without one, it is taken from the centre.
    """
    edges = tf.cast(tf.shape(image)[:2], tf.float32)
    image = tf.image.resize(image, tf.cast(edges * (side * 8 / 7) / tf.reduce_min(edges), tf.int32))
    if crop_seed is None:
        image = tf.image.resize_with_crop_or_pad(image, side, side)
    else:
        image = tf.image.stateless_random_crop(image, [side, side, 3], crop_seed)
        image = tf.image.stateless_random_flip_left_right(image, -1 - crop_seed)
    return tf.ensure_shape(tf.cast(tf.round(image), tf.uint8), [side, side, 3])

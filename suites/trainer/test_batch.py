from suites.trainer.runs import assert_same_training


def test_global_batch_by_accumulation_equals_one_batch(trainer, toy_settings, batches_of_ten):
    run = trainer.run("--global-batch-size 10 --num-replicas 2", **toy_settings).trained()
    assert_same_training(run, batches_of_ten)
    assert run.all("device") == ["CPU:0", "CPU:1"]
    assert run.all("forward_passes") == [2 * 5, 2 * 5]
    assert batches_of_ten.all("forward_passes") == [2]

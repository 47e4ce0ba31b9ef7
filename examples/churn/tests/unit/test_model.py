from churn import model


def test_the_scale_of_the_features_does_not_matter():
    features, left = model.customers(400)
    assert model.train(features / 1000, left)[1] == model.train(features, left)[1]

import pytest

from epsilond import errors, events

FREE = [
    events.EpsilonDelta(epsilon=0, delta=0),
    events.Zcdp(0),
    events.RandomizedResponse(noise_parameter=1, num_buckets=2),
    events.PoissonSampled(events.Zcdp(0), sampling_probability=0.5),
]


def epsilon(dp, *releases, rate=0.01, **how):
    event = events.PoissonSampled(events.Composed(releases), sampling_probability=rate)
    how = {"adjacency": "replace_one"} | how
    return dp.accounting.epsilon(event, delta=1e-5, **how).epsilon


@pytest.mark.parametrize("accountant", ["auto", "tight", "rdp", "pld"])
@pytest.mark.parametrize("noise", [events.Gaussian(1), events.Laplace(1)], ids=repr)
def test_a_sample_whose_size_may_be_published_earns_no_discount(dp, accountant, noise):
    for free in FREE:
        with pytest.raises(errors.Unsupported):
            epsilon(dp, noise, free, accountant=accountant)


def test_a_free_release_changes_nothing_where_no_secret_is_at_stake(dp):
    noise, free = events.Gaussian(1), FREE[0]
    assert epsilon(dp, free) == epsilon(dp, noise, free, rate=0) == 0
    assert epsilon(dp, noise, free, rate=1) == epsilon(dp, noise, rate=1)
    assert epsilon(dp, noise, events.Repeated(free, 0)) == epsilon(dp, noise)
    adding = {"adjacency": "add_or_remove_one"}
    assert epsilon(dp, noise, free, **adding) == epsilon(dp, noise, **adding)


def test_samples_of_fixed_size_that_may_show_who_was_taken_are_refused(dp):
    whole = events.SampledWithoutReplacement(events.Gaussian(1), population_size=9, sample_size=9)
    with pytest.raises(errors.Unsupported):
        epsilon(dp, whole)
    response = events.RandomizedResponse(noise_parameter=0.1, num_buckets=2)
    survey = events.SampledWithoutReplacement(response, population_size=1000, sample_size=10)
    with pytest.raises(errors.Unsupported):
        epsilon(dp, survey, rate=1)

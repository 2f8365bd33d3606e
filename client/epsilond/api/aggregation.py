"""`client.aggregation`."""

from epsilond.api.binding import Api, AsyncApi


class AggregationApi(Api):
    pass


class AsyncAggregationApi(AsyncApi):
    pass

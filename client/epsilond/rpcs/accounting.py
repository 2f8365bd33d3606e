"""The methods of AccountingService."""

from epsilond.v1 import accounting_pb2
from epsilond.values import accounting, calibration, curves, dp_sgd
from epsilond.wire.rpc import Rpc

SERVICE = accounting_pb2.DESCRIPTOR.services_by_name["AccountingService"]

GET_EPSILON = Rpc(SERVICE, "GetEpsilon", accounting.EpsilonRequest, accounting.EpsilonResult)
GET_DELTA = Rpc(SERVICE, "GetDelta", accounting.DeltaRequest, accounting.DeltaResult)
GET_DP_SGD_STATEMENT = Rpc(SERVICE, "GetDpSgdStatement", dp_sgd.StatementRequest, dp_sgd.Statement)
CALIBRATE = Rpc(SERVICE, "Calibrate", calibration.CalibrationRequest, calibration.Calibration)
GET_PRIVACY_CURVE = Rpc(SERVICE, "GetPrivacyCurve", curves.PrivacyCurveRequest, curves.PrivacyCurve)
GET_TRAINING_CURVE = Rpc(
    SERVICE, "GetTrainingCurve", curves.TrainingCurveRequest, curves.TrainingCurve
)
GET_ATTACK_CURVE = Rpc(SERVICE, "GetAttackCurve", curves.AttackCurveRequest, curves.AttackCurve)

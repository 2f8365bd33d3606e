"""The methods of BudgetService."""

from epsilond.v1 import budget_pb2
from epsilond.values import budgets
from epsilond.wire.rpc import Rpc

SERVICE = budget_pb2.DESCRIPTOR.services_by_name["BudgetService"]

CREATE_BUDGET = Rpc(SERVICE, "CreateBudget", budgets.CreateBudgetRequest, budgets.BudgetResult)
GET_BUDGET = Rpc(SERVICE, "GetBudget", budgets.GetBudgetRequest, budgets.BudgetResult)
LIST_BUDGETS = Rpc(SERVICE, "ListBudgets", budgets.ListBudgetsRequest, budgets.BudgetList)
LIST_CHARGES = Rpc(SERVICE, "ListCharges", budgets.ListChargesRequest, budgets.ChargePage)
PREVIEW_CHARGE = Rpc(SERVICE, "PreviewCharge", budgets.PreviewRequest, budgets.Preview)
CHARGE_PLAN = Rpc(SERVICE, "ChargePlan", budgets.ChargePlanRequest, budgets.ChargedPlan)

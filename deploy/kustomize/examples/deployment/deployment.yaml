# Stands for your own Deployment. It borrows the epsilond image for its Python SDK.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
  annotations:
    epsilond/sidecar: "true"
spec:
  replicas: 2
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: shop
          image: registry.invalid/epsilond
          command:
            - python
            - -uc
            - |
              import signal, sys
              from epsilond import Client, Laplace

              signal.signal(signal.SIGTERM, lambda *_: sys.exit())
              dp = Client()
              dp.budgets.create("example-sales", epsilon=1.0, exist_ok=True)
              mechanism = Laplace(epsilon=0.25, l0_sensitivity=1, linf_sensitivity=1)
              # Every replica prints the same numbers, and the budget pays for them once.
              sales = dp.noise.add_ints(
                  [1200, 340], mechanism, budget="example-sales", request_id="december"
              )
              print("noisy sales:", sales.values, "replayed:", sales.replayed)
              signal.pause()
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}

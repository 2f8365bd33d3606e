# The variables that kustomization.yaml sets in each sidecar. This pod itself is never output.
apiVersion: v1
kind: Pod
metadata:
  name: epsilond-ledger-parts
spec:
  containers:
    - name: epsilond
      env:
        - name: EPSILOND_LEDGER
          valueFrom:
            secretKeyRef: {name: epsilond, key: ledger}
        # Otherwise a call that forgets to name its budget would release data free of charge.
        - {name: EPSILOND_REQUIRE_BUDGET, value: "true"}

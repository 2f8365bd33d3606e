# Stands for your own Job. It borrows the epsilond image for its Python SDK.
apiVersion: batch/v1
kind: Job
metadata:
  name: training-report
  annotations:
    epsilond/sidecar: "true"
spec:
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      containers:
        - name: report
          image: registry.invalid/epsilond
          command:
            - python
            - -c
            - |
              from epsilond import Client

              statement = Client().accounting.dp_sgd_statement(
                  number_of_examples=60000, batch_size=256, num_epochs=60,
                  noise_multiplier=1.1, delta=1e-5,
              )
              print(statement.text)
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}

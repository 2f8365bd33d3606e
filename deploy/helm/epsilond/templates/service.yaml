apiVersion: v1
kind: Service
metadata:
  {{- include "epsilond.metadata" . | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  {{- if .Values.service.headless }}
  {{- if ne (int .Values.service.port) 7433 }}
  {{- fail "service.port must be 7433 when service.headless is set, since clients then dial the pods" }}
  {{- end }}
  clusterIP: None
  {{- end }}
  selector:
    {{- include "epsilond.selector" . | nindent 4 }}
  ports:
    # Named for TLS, so that a mesh passes it through and does not read it as plain gRPC.
    - {name: tls, port: {{ .Values.service.port }}, targetPort: grpc}

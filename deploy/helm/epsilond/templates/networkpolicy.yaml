{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "epsilond.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "epsilond.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  {{- /* A rule with an empty `from` admits everyone, so an empty list gives no rule at all. */}}
  # Probes need no rule: a pod's own node can always reach it.
  ingress:
    {{- with .Values.networkPolicy.clients }}
    - ports: [{port: 7433}]
      from: {{ toJson . }}
    {{- end }}
    {{- with .Values.networkPolicy.scrapers }}
    - ports: [{port: 7435}]
      from: {{ toJson . }}
    {{- end }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - ports: [{port: {{ .Values.networkPolicy.databasePort }}}]
      {{- with .Values.networkPolicy.database }}
      to: {{ toJson . }}
      {{- end }}
    {{- range .Values.networkPolicy.extraEgress }}
    - {{ toJson . }}
    {{- end }}
{{- end }}

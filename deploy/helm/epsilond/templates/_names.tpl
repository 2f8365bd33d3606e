{{- define "epsilond.name" -}}
{{- $name := ternary .Release.Name (printf "%s-epsilond" .Release.Name) (contains "epsilond" .Release.Name) -}}
{{- $name | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "epsilond.selector" -}}
app.kubernetes.io/name: epsilond
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "epsilond.metadata" -}}
name: {{ include "epsilond.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "epsilond.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

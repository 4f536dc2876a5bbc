apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
  labels:
    {{- include "stowbox.labels" . | nindent 4 }}
data:
  {{- with .Values.files }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
  config.toml: {{ .Values.config | quote }}
  pod.json: {{ include "stowbox.sandbox" . | fromYaml | toJson | quote }}
{{- with .Values.files }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $.Release.Name }}-files
  namespace: {{ include "stowbox.sandboxNamespace" $ }}
  labels:
    {{- include "stowbox.labels" $ | nindent 4 }}
data:
  {{- toYaml . | nindent 2 }}
{{- end }}

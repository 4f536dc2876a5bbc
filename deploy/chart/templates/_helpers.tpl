{{- define "stowbox.labels" -}}
app.kubernetes.io/name: stowbox
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "stowbox.serverLabels" -}}
{{ include "stowbox.labels" . }}
app.kubernetes.io/component: server
{{- end }}

{{- /* Servers remove the pods with this label that have no record. */}}
{{- define "stowbox.sandboxLabel" -}}
stowbox/installation: {{ printf "%s.%s" .Release.Namespace .Release.Name | quote }}
{{- end }}

{{- define "stowbox.sandboxNamespace" -}}
{{ .Values.sandbox.namespace | default .Release.Namespace }}
{{- end }}

{{- define "stowbox.image" -}}
{{ required "set `image` to the one that deploy/Containerfile builds" .Values.image }}
{{- end }}

{{- define "stowbox.podSecurity" -}}
runAsNonRoot: true
runAsUser: 1000
runAsGroup: 1000
fsGroup: 1000
seccompProfile: { type: RuntimeDefault }
{{- end }}

{{- define "stowbox.containerSecurity" -}}
allowPrivilegeEscalation: false
capabilities: { drop: [ALL] }
{{- end }}

{{- /* For the containers that make namespaces. */}}
{{- define "stowbox.nestingSecurity" -}}
{{- $base := include "stowbox.containerSecurity" . | fromYaml }}
{{- with .Values.seccomp.profile }}
{{- $_ := set $base "seccompProfile" (dict "type" "Localhost" "localhostProfile" .) }}
{{- end }}
{{- merge (deepCopy .Values.sandbox.securityContext) $base | toJson }}
{{- end }}

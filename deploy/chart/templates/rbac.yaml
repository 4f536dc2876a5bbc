apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}
  labels:
    {{- include "stowbox.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ .Release.Name }}
  namespace: {{ include "stowbox.sandboxNamespace" . }}
  labels:
    {{- include "stowbox.labels" . | nindent 4 }}
rules:
  - { apiGroups: [""], resources: [pods], verbs: [create, get, list, delete] }
  # Each pod's own key. No Secret is ever read.
  - { apiGroups: [""], resources: [secrets], verbs: [create, delete] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ .Release.Name }}
  namespace: {{ include "stowbox.sandboxNamespace" . }}
  labels:
    {{- include "stowbox.labels" . | nindent 4 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .Release.Name | quote }} }
subjects:
  - { kind: ServiceAccount, name: {{ .Release.Name | quote }}, namespace: {{ .Release.Namespace | quote }} }

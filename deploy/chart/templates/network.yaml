{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}-servers
  labels:
    {{- include "stowbox.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "stowbox.serverLabels" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: 7700 }]
    - ports: [{ port: 7701 }]
      from:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: {{ include "stowbox.sandboxNamespace" . | quote }} }
          podSelector:
            matchLabels:
              {{- include "stowbox.sandboxLabel" . | nindent 14 }}
---
# This bounds the keeper, and an agent that cannot have a network namespace of its own. Such a pod
# starts only if it finds the servers' port 7700 closed.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}-sandboxes
  namespace: {{ include "stowbox.sandboxNamespace" . }}
  labels:
    {{- include "stowbox.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "stowbox.sandboxLabel" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{ port: 7702 }]
      from: &servers
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: {{ .Release.Namespace | quote }} }
          podSelector:
            matchLabels:
              {{- include "stowbox.serverLabels" . | nindent 14 }}
  egress:
    - ports: [{ port: 7701 }]
      to: *servers
    - ports: [{ port: 53, protocol: UDP }, { port: 53, protocol: TCP }]
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
        - ipBlock: { cidr: "2000::/3" }
    {{- with .Values.networkPolicy.extraEgress }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}

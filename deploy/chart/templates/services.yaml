apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  labels:
    {{- include "stowbox.serverLabels" . | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "stowbox.serverLabels" . | nindent 4 }}
  ports:
    - { name: http, port: {{ .Values.service.port | int }}, targetPort: http }
---
# The Service that sandbox pods report to. It is never exposed outside the cluster.
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-pods
  labels:
    {{- include "stowbox.serverLabels" . | nindent 4 }}
spec:
  {{- with .Values.service.podsClusterIP }}
  clusterIP: {{ . }}
  {{- end }}
  selector:
    {{- include "stowbox.serverLabels" . | nindent 4 }}
  ports:
    - { name: pods, port: 7701, targetPort: pods }

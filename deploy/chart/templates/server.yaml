{{- $state := required "set `stateSecret` to a Secret with `database` and `key`" .Values.stateSecret }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
  labels:
    {{- include "stowbox.serverLabels" . | nindent 4 }}
spec:
  replicas: {{ .Values.server.replicas | int }}
  selector:
    matchLabels:
      {{- include "stowbox.serverLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "stowbox.serverLabels" . | nindent 8 }}
      annotations:
        stowbox/config: {{ include (print $.Template.BasePath "/config.yaml") . | sha256sum }}
    spec:
      serviceAccountName: {{ .Release.Name }}
      # A Service named stowbox would otherwise set variables that look like settings.
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.server.nodeSelector }}
      tolerations: {{ toJson .Values.server.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "stowbox.serverLabels" . | nindent 14 }}
      securityContext:
        {{- include "stowbox.podSecurity" . | nindent 8 }}
      containers:
        - name: server
          image: {{ include "stowbox.image" . | quote }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          command:
            - sh
            - -ec
            - |
              mkdir -p "$STOWBOX_HOME"
              ln -sf /etc/stowbox/config.toml "$STOWBOX_HOME"
              exec stowbox serve --listen 0.0.0.0:7700
          {{- with .Values.variablesSecret }}
          envFrom:
            - secretRef: { name: {{ . | quote }} }
          {{- end }}
          env:
            - { name: STOWBOX_HOME, value: /var/lib/stowbox/state }
            - { name: STOWBOX_KEY_FILE, value: /run/stowbox-key/key }
            - { name: STOWBOX_POD_TEMPLATE, value: /etc/stowbox/pod.json }
            - { name: STOWBOX_HEARTBEAT, value: {{ .Values.server.heartbeat | quote }} }
            - { name: STOWBOX_STORE, value: {{ required "set `store` to a bucket" .Values.store | quote }} }
            - { name: STOWBOX_DATABASE, valueFrom: { secretKeyRef: { name: {{ $state | quote }}, key: database } } }
          ports:
            - { name: http, containerPort: 7700 }
            - { name: pods, containerPort: 7701 }
          startupProbe: { httpGet: { path: /healthz, port: http }, periodSeconds: 1, failureThreshold: 300 }
          readinessProbe: { httpGet: { path: /healthz, port: http }, periodSeconds: 3, timeoutSeconds: 3 }
          # A database that is down is no reason to restart.
          livenessProbe: { tcpSocket: { port: http }, periodSeconds: 10, timeoutSeconds: 5 }
          resources: {{ toJson .Values.server.resources }}
          securityContext:
            {{- include "stowbox.containerSecurity" . | nindent 12 }}
            readOnlyRootFilesystem: true
          volumeMounts:
            - { name: config, mountPath: /etc/stowbox, readOnly: true }
            - { name: key, mountPath: /run/stowbox-key, readOnly: true }
            - { name: copies, mountPath: /var/lib/stowbox }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: config, configMap: { name: {{ .Release.Name | quote }} } }
        - name: key
          secret: { secretName: {{ $state | quote }}, defaultMode: 288, items: [{ key: key, path: key }] }
        - { name: copies, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .Release.Name }}
  labels:
    {{- include "stowbox.serverLabels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "stowbox.serverLabels" . | nindent 6 }}

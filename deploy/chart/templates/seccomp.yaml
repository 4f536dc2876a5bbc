{{- if and .Values.seccomp.install .Values.seccomp.profile }}
{{- $name := printf "%s-%s-seccomp" .Release.Namespace .Release.Name }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}
  namespace: {{ .Values.seccomp.namespace }}
  labels:
    {{- include "stowbox.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: {{ $name | quote }} }
  template:
    metadata:
      labels: { app.kubernetes.io/name: {{ $name | quote }} }
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 1
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.sandbox.nodeSelector }}
      tolerations: {{ toJson .Values.sandbox.tolerations }}
      containers:
        - name: install
          image: {{ include "stowbox.image" . | quote }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          command:
            - sh
            - -ec
            - |
              mkdir -p "$(dirname "$TARGET")"
              echo "$PROFILE" >"$TARGET.new"
              mv "$TARGET.new" "$TARGET"
              exec sleep infinity
          env:
            - { name: TARGET, value: "/seccomp/{{ .Values.seccomp.profile }}" }
            - { name: PROFILE, value: {{ .Files.Get "files/seccomp.json" | quote }} }
          resources:
            requests: { cpu: 1m, memory: 8Mi }
          securityContext:
            {{- include "stowbox.containerSecurity" . | nindent 12 }}
            runAsUser: 0
            readOnlyRootFilesystem: true
            seccompProfile: { type: RuntimeDefault }
          volumeMounts:
            - { name: seccomp, mountPath: /seccomp }
      volumes:
        - name: seccomp
          hostPath: { path: "{{ .Values.seccomp.kubeletFolder }}/seccomp", type: DirectoryOrCreate }
{{- end }}

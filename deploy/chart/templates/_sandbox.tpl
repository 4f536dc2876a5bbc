{{- /* The pod of every sandbox. A server fills in its name, image, limits, deadline, key and folders. */}}
{{- define "stowbox.sandbox" -}}
{{- $sandbox := .Values.sandbox }}
{{- $servers := .Values.service.podsClusterIP | default (printf "%s-pods.%s.svc" .Release.Name .Release.Namespace) }}
apiVersion: v1
kind: Pod
metadata:
  namespace: {{ include "stowbox.sandboxNamespace" . | quote }}
  labels:
    {{- include "stowbox.labels" . | nindent 4 }}
    {{- include "stowbox.sandboxLabel" . | nindent 4 }}
    app.kubernetes.io/component: sandbox
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  enableServiceLinks: false
  terminationGracePeriodSeconds: {{ $sandbox.graceSeconds | int }}
  activeDeadlineSeconds: {{ $sandbox.extensionSeconds | int }}
  {{- with $sandbox.runtimeClassName }}
  runtimeClassName: {{ . | quote }}
  {{- end }}
  imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
  nodeSelector: {{ toJson $sandbox.nodeSelector }}
  tolerations: {{ toJson $sandbox.tolerations }}
  securityContext:
    {{- include "stowbox.podSecurity" . | nindent 4 }}
  initContainers:
    - name: program
      image: {{ include "stowbox.image" . | quote }}
      imagePullPolicy: {{ .Values.imagePullPolicy }}
      command: [stowbox, __pod-program]
      terminationMessagePolicy: FallbackToLogsOnError
      resources: {{ toJson $sandbox.keeperResources }}
      securityContext:
        {{- include "stowbox.containerSecurity" . | nindent 8 }}
      volumeMounts:
        - { name: shared, mountPath: /run/stowbox }
        - { name: state, mountPath: /var/lib/stowbox }
  containers:
    - name: guest
      image: {{ $sandbox.image | default (include "stowbox.image" .) | quote }}
      imagePullPolicy: {{ .Values.imagePullPolicy }}
      command:
        - /run/stowbox/program/ld.so
        - --library-path
        - /run/stowbox/program
        - /run/stowbox/program/stowbox
        - __pod-guest
      workingDir: /
      terminationMessagePolicy: FallbackToLogsOnError
      resources: {{ toJson $sandbox.resources }}
      securityContext: {{ include "stowbox.nestingSecurity" . }}
      volumeMounts:
        - { name: shared, mountPath: /run/stowbox }
        - { name: shared, mountPath: /run/stowbox/program, subPath: program, readOnly: true }
    - name: keeper
      image: {{ include "stowbox.image" . | quote }}
      imagePullPolicy: {{ .Values.imagePullPolicy }}
      command: [stowbox, __pod]
      terminationMessagePolicy: FallbackToLogsOnError
      env:
        - { name: STOWBOX_HOME, value: /var/lib/stowbox/state }
        - { name: STOWBOX_KEY_FILE, value: /run/stowbox-key/key }
        - { name: STOWBOX_SERVERS, value: "{{ $servers }}:7701" }
        - { name: STOWBOX_POD, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
        - { name: STOWBOX_POD_IP, valueFrom: { fieldRef: { fieldPath: status.podIP } } }
      ports:
        - { name: keeper, containerPort: 7702 }
      resources: {{ toJson $sandbox.keeperResources }}
      securityContext: {{ include "stowbox.nestingSecurity" . }}
      volumeMounts:
        - { name: shared, mountPath: /run/stowbox }
        - { name: state, mountPath: /var/lib/stowbox }
        - { name: key, mountPath: /run/stowbox-key, readOnly: true }
        {{- if $sandbox.signingKeySecret }}
        - { name: signing-key, mountPath: /run/stowbox-signing, readOnly: true }
        {{- end }}
        {{- if .Values.files }}
        - { name: files, mountPath: /etc/stowbox, readOnly: true }
        {{- end }}
  volumes:
    - { name: shared, emptyDir: {} }
    - { name: state, emptyDir: {} }
    - { name: key, secret: { defaultMode: 288 } }
    {{- with $sandbox.signingKeySecret }}
    - { name: signing-key, secret: { secretName: {{ . | quote }}, defaultMode: 288 } }
    {{- end }}
    {{- if .Values.files }}
    - { name: files, configMap: { name: "{{ .Release.Name }}-files" } }
    {{- end }}
{{- end }}

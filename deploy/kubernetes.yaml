# The CTR-DNN on 2 servers and 2 trainers. It needs the image from deploy/Dockerfile, a volume claim `ctr-data` that
# holds train/ and test/, and a token:
#   kubectl create secret generic ctr --from-literal=OARLOCK_JOB_TOKEN="$(openssl rand -hex 16)"
#   kubectl apply -f deploy/kubernetes.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: ctr
data:
  # Pod I of an indexed Job has the host name JOB-I, under the Service that `subdomain` names.
  PADDLE_PSERVERS_IP_PORT_LIST: ctr-server-0.ctr:6174,ctr-server-1.ctr:6174
  PADDLE_TRAINERS_NUM: "2"
---
apiVersion: v1
kind: Service
metadata:
  name: ctr
spec:
  clusterIP: None
  # A server looks up its own name before it can listen.
  publishNotReadyAddresses: true
  selector: {app: ctr, role: server}
  ports:
    - {name: grpc, port: 6174}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: ctr-server
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 6
  template:
    metadata:
      labels: {app: ctr, role: server}
    spec:
      subdomain: ctr
      restartPolicy: Never
      terminationGracePeriodSeconds: 120
      containers:
        - name: server
          image: oarlock
          imagePullPolicy: IfNotPresent
          args:
            - trainer
            - --role=pserver
            - --endpoint=ctr-server-$(INDEX).ctr:6174
            - --servers=$(PADDLE_PSERVERS_IP_PORT_LIST)
            - --trainers=$(PADDLE_TRAINERS_NUM)
          env:
            - name: INDEX
              valueFrom:
                fieldRef: {fieldPath: "metadata.annotations['batch.kubernetes.io/job-completion-index']"}
          envFrom:
            - configMapRef: {name: ctr}
            - secretRef: {name: ctr}
          ports:
            - {name: grpc, containerPort: 6174}
          readinessProbe:
            grpc: {port: 6174}
          resources:
            requests: {cpu: "2", memory: 2Gi}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: ctr-trainer
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 6
  template:
    metadata:
      labels: {app: ctr, role: trainer}
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 120
      securityContext: {fsGroup: 65534}
      containers:
        - name: trainer
          image: oarlock
          imagePullPolicy: IfNotPresent
          args: [oarlock, run, /opt/examples/ctr_dnn/train.py, /data, /data/model]
          env:
            - {name: TRAINING_ROLE, value: TRAINER}
          envFrom:
            - configMapRef: {name: ctr}
            - secretRef: {name: ctr}
          volumeMounts:
            - {name: data, mountPath: /data}
          resources:
            requests: {cpu: "2", memory: 2Gi}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: ctr-data}

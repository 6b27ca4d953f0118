# The service in a namespace of its own, with PostgreSQL and the object store left to the cloud.
# Set the image, and create the secrets that docs/operations.md lists. Nothing is reachable from outside the namespace.
apiVersion: v1
kind: Namespace
metadata:
  name: eirm
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: only-from-within, namespace: eirm}
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress: [from: [podSelector: {}]]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: cycles, namespace: eirm}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 50Gi}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: prefect, namespace: eirm}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector: {matchLabels: {part: prefect}}
  template:
    metadata: {labels: {part: prefect}}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, fsGroup: 1000, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: prefect
          image: eirm:0.2.0
          args: [prefect-server]
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          resources: {requests: {cpu: "0.5", memory: 1Gi}, limits: {memory: 1Gi}}
          envFrom: [secretRef: {name: prefect-login}, secretRef: {name: prefect-server}]
          env: [{name: PREFECT_SERVER_UI_API_URL, value: "http://127.0.0.1:4200/api"}]
          readinessProbe: {tcpSocket: {port: 4200}}
---
apiVersion: v1
kind: Service
metadata: {name: prefect, namespace: eirm}
spec:
  selector: {part: prefect}
  ports: [port: 4200]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: mlflow, namespace: eirm}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector: {matchLabels: {part: mlflow}}
  template:
    metadata: {labels: {part: mlflow}}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, fsGroup: 1000, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: mlflow
          image: eirm:0.2.0
          args: [mlflow-server]
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          resources: {requests: {cpu: "0.5", memory: 2Gi}, limits: {memory: 2Gi}}
          envFrom: [secretRef: {name: mlflow-login}, secretRef: {name: mlflow-server}, secretRef: {name: object-store}]
          readinessProbe: {tcpSocket: {port: 5000}}
---
apiVersion: v1
kind: Service
metadata: {name: mlflow, namespace: eirm}
spec:
  selector: {part: mlflow}
  ports: [port: 5000]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: spark-master, namespace: eirm}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector: {matchLabels: {part: spark-master}}
  template:
    metadata: {labels: {part: spark-master}}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, fsGroup: 1000, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: spark-master
          image: eirm:0.2.0
          args: [spark-master]
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          resources: {requests: {cpu: "0.25", memory: 1Gi}, limits: {memory: 1Gi}}
          envFrom: [secretRef: {name: spark}]
          readinessProbe: {tcpSocket: {port: 7077}}
---
apiVersion: v1
kind: Service
metadata: {name: spark-master, namespace: eirm}
spec:
  selector: {part: spark-master}
  ports: [port: 7077]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: spark-worker, namespace: eirm}
spec:
  replicas: 2
  strategy: {type: Recreate}
  selector: {matchLabels: {part: spark-worker}}
  template:
    metadata: {labels: {part: spark-worker}}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, fsGroup: 1000, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: spark-worker
          image: eirm:0.2.0
          args: [spark-worker]
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          resources: {requests: {cpu: "1", memory: 4Gi}, limits: {memory: 4Gi}}
          envFrom: [secretRef: {name: spark}, secretRef: {name: object-store}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: worker, namespace: eirm}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector: {matchLabels: {part: worker}}
  template:
    metadata: {labels: {part: worker}}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, fsGroup: 1000, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: worker
          image: eirm:0.2.0
          args: [prefect-worker]
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          resources: {requests: {cpu: "1", memory: 4Gi}, limits: {memory: 4Gi}}
          envFrom: [secretRef: {name: prefect-login}, secretRef: {name: mlflow-login}, secretRef: {name: spark}, secretRef: {name: object-store}]
          env:
            - {name: MLFLOW_TRACKING_URI, value: "http://mlflow:5000"}
            - {name: MLFLOW_TRACKING_USERNAME, value: admin}
            - {name: PREFECT_API_URL, value: "http://prefect:4200/api"}
          volumeMounts: [{name: cycles, mountPath: /cycles}]
      volumes: [{name: cycles, persistentVolumeClaim: {claimName: cycles}}]

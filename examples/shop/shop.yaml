# A small shop that uses what the cluster provides: a volume, an Ingress, NetworkPolicies and an
# autoscaler. In cluster.yaml it needs
#
#   storage: {local: {enabled: true}}
#   ingress: {enabled: true}
#
# Then run `kubectl apply -f examples/shop`, and see docs/applications.md.
apiVersion: v1
kind: Namespace
metadata:
  name: shop
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: pages, namespace: shop}
data:
  index.html: |
    The shop is open. /cgi-bin/order?ITEM orders one, and /cgi-bin/work keeps a processor busy.
  order: |
    #!/bin/sh
    printf 'Content-Type: text/plain\r\n\r\n'
    timeout 5 wget -qO- "http://store:8080/cgi-bin/ledger?$QUERY_STRING" || echo 'The store is closed.'
  work: |
    #!/bin/sh
    printf 'Content-Type: text/plain\r\n\r\n'
    head -c 10000000 /dev/zero | sha256sum
  ledger: |
    #!/bin/sh
    printf 'Content-Type: text/plain\r\n\r\n'
    item=$(printf %.40s "$QUERY_STRING" | tr -cd a-z)
    [ -z "$item" ] || echo "$item" >>/data/orders
    tail -n 100 /data/orders 2>/dev/null
---
# The stateless part. It has no `replicas`, since its autoscaler sets them.
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      securityContext: {runAsNonRoot: true, runAsUser: 1000, seccompProfile: {type: RuntimeDefault}}
      terminationGracePeriodSeconds: 11
      topologySpreadConstraints:
        - {maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: {app: web}}}
      containers:
        - name: web
          image: docker.io/library/busybox:1.37
          command: [httpd, -f, -p, "8080", -h, /www]
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          resources: {requests: {cpu: 100m, memory: 16Mi}}
          readinessProbe: {httpGet: {path: /, port: 8080}, periodSeconds: 2, timeoutSeconds: 5}
          # It serves on until the ingress has heard that it ends.
          lifecycle: {preStop: {sleep: {seconds: 10}}}
          volumeMounts: [{name: pages, mountPath: /www}]
      volumes:
        - name: pages
          configMap:
            name: pages
            defaultMode: 0755
            items: [{key: index.html, path: index.html}, {key: order, path: cgi-bin/order}, {key: work, path: cgi-bin/work}]
---
apiVersion: v1
kind: Service
metadata: {name: web, namespace: shop}
spec:
  selector: {app: web}
  ports: [{port: 80, targetPort: 8080}]
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: web, namespace: shop}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
  minReplicas: 2
  maxReplicas: 4
  metrics: [{type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 50}}}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web, namespace: shop}
spec:
  minAvailable: 1
  selector: {matchLabels: {app: web}}
---
# Until there is a Secret `shop-tls`, Traefik shows a certificate of its own.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: shop, namespace: shop}
spec:
  tls: [{hosts: [shop.example.test], secretName: shop-tls}]
  rules:
    - host: shop.example.test
      http:
        paths: [{path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}]
---
# The part with data. Its claim names no class, so it gets the default.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: store, namespace: shop}
spec:
  serviceName: store
  selector: {matchLabels: {app: store}}
  template:
    metadata: {labels: {app: store}}
    spec:
      securityContext: {runAsNonRoot: true, runAsUser: 1000, seccompProfile: {type: RuntimeDefault}}
      terminationGracePeriodSeconds: 1
      containers:
        - name: store
          image: docker.io/library/busybox:1.37
          command: [httpd, -f, -p, "8080", -h, /www]
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 2}
          volumeMounts: [{name: pages, mountPath: /www}, {name: data, mountPath: /data}]
      volumes:
        - name: pages
          configMap: {name: pages, defaultMode: 0755, items: [{key: ledger, path: cgi-bin/ledger}]}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 100Mi}}}
---
apiVersion: v1
kind: Service
metadata: {name: store, namespace: shop}
spec:
  selector: {app: store}
  ports: [{port: 8080}]
---
# Only the ingress controller reaches `web`, and only `web` reaches `store`.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: web, namespace: shop}
spec:
  podSelector: {matchLabels: {app: web}}
  ingress:
    - from:
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}
          podSelector: {matchLabels: {k8s-app: ironkeel-ingress}}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: store, namespace: shop}
spec:
  podSelector: {matchLabels: {app: store}}
  ingress:
    - from: [{podSelector: {matchLabels: {app: web}}}]

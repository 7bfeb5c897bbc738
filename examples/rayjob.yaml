# The pipeline as a KubeRay job. It has not been run. See docs/cluster.md.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: latent-guidance
spec:
  entrypoint: >-
    sh -c 'cd $(mktemp -d) && git clone $REPOSITORY digits && cd digits && lcg init . --relink &&
    dvc pull --allow-missing && dvc repro && dvc push && git add . &&
    git -c user.name=job -c user.email=job@example.com commit --allow-empty -m Train && git push'
  runtimeEnvYAML: |
    env_vars:
      MLFLOW_TRACKING_URI: http://mlflow:5000
  backoffLimit: 2  # a new cluster, if the head is lost
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          containers:
            - name: head
              image: IMAGE
              envFrom: [{secretRef: {name: latent-guidance}}]
              resources: {limits: {cpu: "2", memory: 8Gi}}
    workerGroupSpecs:
      - groupName: workers
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: IMAGE
                resources: {limits: {cpu: "4", memory: 8Gi}}

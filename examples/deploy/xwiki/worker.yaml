# The worker as a native sidecar (Kubernetes 1.29 or later). The steps are those
# of docs/xwiki-guide.md.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: xwiki
spec:
  template:
    spec:
      # XWiki stops first, and then the worker has --drain.
      terminationGracePeriodSeconds: 65
      initContainers:
        # The core's jars are in XWiki's image, where the worker cannot read them.
        - name: soloist-core
          image: set-by-kustomization
          command: [sh, -c, "cp /usr/local/tomcat/webapps/ROOT/WEB-INF/lib/* /core/"]
          volumeMounts:
            - {name: soloist-core, mountPath: /core}
        - name: soloist
          image: soloist:latest
          imagePullPolicy: IfNotPresent
          restartPolicy: Always
          args: [serve]
          # No SOLOIST_XWIKI_PROPERTIES: each pod that starts deletes and rewrites
          # that file on the volume that they all share. The bridge tells instead.
          env:
            - {name: SOLOIST_AWAIT_DATABASE, value: "true"}
            - {name: SOLOIST_LISTEN, value: ":7480"}
            - {name: SOLOIST_APP_URL, value: "http://127.0.0.1:8080"}
            - {name: SOLOIST_APP_READY_URL, value: "http://127.0.0.1:8080/rest"}
            - {name: SOLOIST_DATABASE_URL_FILE, value: /etc/soloist/database-url}
            - {name: SOLOIST_TOKEN_FILE, value: /etc/soloist/token}
            - {name: SOLOIST_XWIKI_USER, value: Soloist}
            - {name: SOLOIST_XWIKI_PASSWORD_FILE, value: /etc/soloist/xwiki-password}
            # Step 5, the index and the scan:
            # - {name: SOLOIST_SOLR_URL, valueFrom: {configMapKeyRef: {name: xwiki, key: SOLR_BASEURL}}}
            # - {name: SOLOIST_EXTENSIONS_DIR, value: /extension/repository}
            # - {name: SOLOIST_CORE_DIR, value: /core}
            # - {name: SOLOIST_REPOSITORY, value: "releases:xwiki:https://extensions.example.com/xwiki/rest/"}
            # - {name: SOLOIST_OSV, value: "https://api.osv.dev"}
            # - {name: SOLOIST_SMTP_URL_FILE, value: /etc/soloist/smtp-url}
            # - {name: SOLOIST_MAIL_FROM, value: "Wiki <wiki@example.com>"}
            # - {name: SOLOIST_NOTIFY, value: admins@example.com}
            # Step 6, live mail:
            # - {name: SOLOIST_XWIKI_MAIL, value: "true"}
            # - {name: SOLOIST_XWIKI_PUBLIC_URL, value: "https://wiki.example.com"}
          ports:
            - {name: soloist, containerPort: 7480}
          livenessProbe:
            httpGet: {path: /healthz, port: soloist}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 512Mi}
          securityContext:
            runAsNonRoot: true
            # Tomcat writes files that only its own group can read. Give XWiki's group.
            runAsGroup: 0
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: soloist, mountPath: /etc/soloist, readOnly: true}
            - {name: soloist-core, mountPath: /core, readOnly: true}
            - {name: xwiki-data, subPath: extension, mountPath: /extension, readOnly: true}
      volumes:
        - {name: soloist, secret: {secretName: soloist}}
        - {name: soloist-core, emptyDir: {}}

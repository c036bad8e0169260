# Envoy on 127.0.0.1:8080, in front of the service "web". Run: envoy -c config/envoy.yaml
node: {id: envoy, cluster: envoy}

dynamic_resources:
  ads_config:
    api_type: GRPC
    transport_api_version: V3
    grpc_services:
      - envoy_grpc:
          cluster_name: discoverd
          retry_policy:
            retry_back_off: {base_interval: 0.25s, max_interval: 2s}
  # Each of discoverd's services becomes a cluster of the same name.
  cds_config: {ads: {}, resource_api_version: V3}

static_resources:
  clusters:
    - name: discoverd
      load_assignment:
        cluster_name: discoverd
        endpoints:
          - lb_endpoints:
              - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 7381}}}
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config:
            http2_protocol_options:
              connection_keepalive: {interval: 10s, timeout: 5s}

  listeners:
    - name: http
      address: {socket_address: {address: 127.0.0.1, port_value: 8080}}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: http
                route_config:
                  # The cluster "web" does not exist yet when Envoy reads this file.
                  validate_clusters: false
                  virtual_hosts:
                    - name: web
                      domains: ["*"]
                      routes:
                        - match: {prefix: /}
                          route:
                            cluster: web
                            # Retry a request only if no instance has received it.
                            retry_policy:
                              retry_on: connect-failure,refused-stream
                              num_retries: 2
                              host_selection_retry_max_attempts: 10
                              retry_host_predicate:
                                - name: envoy.retry_host_predicates.previous_hosts
                                  typed_config:
                                    "@type": type.googleapis.com/envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate
                http_filters:
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router

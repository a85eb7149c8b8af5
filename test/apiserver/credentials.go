package apiserver

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/mooring-dev/mooring/test/internal/pki"
)

const tokenSeconds int64 = 24 * 60 * 60

// UserConfig returns a config with a client certificate for any user and groups.
func (s *Server) UserConfig(user string, groups ...string) (*rest.Config, error) {
	pair, err := s.ca.Client(user, groups...)
	if err != nil {
		return nil, err
	}
	config := s.TokenConfig("")
	config.CertData, config.KeyData = pair.Cert, pair.Key
	return config, nil
}

// KubeletConfig returns a config with the identity of a node's kubelet.
func (s *Server) KubeletConfig(node string) (*rest.Config, error) {
	return s.UserConfig("system:node:"+node, "system:nodes")
}

// ServiceAccountConfig returns a config with a token for an existing ServiceAccount.
func (s *Server) ServiceAccountConfig(ctx context.Context, namespace, name string) (*rest.Config, error) {
	return s.requestToken(ctx, namespace, name, nil)
}

// PodConfig returns a config with the token that a kubelet would mount in an existing pod. It names the pod and its node.
func (s *Server) PodConfig(ctx context.Context, pod *corev1.Pod) (*rest.Config, error) {
	return s.requestToken(ctx, pod.Namespace, pod.Spec.ServiceAccountName,
		&authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID})
}

// TokenConfig returns a config that presents a bearer token. With an empty one it is anonymous.
func (s *Server) TokenConfig(token string) *rest.Config {
	return &rest.Config{
		Host:            s.URL,
		BearerToken:     token,
		TLSClientConfig: rest.TLSClientConfig{CAData: s.CA},
		QPS:             -1,
		Proxy:           func(*http.Request) (*url.URL, error) { return nil, nil }, // ignore any HTTP proxy in the environment
	}
}

func (s *Server) requestToken(ctx context.Context, namespace, name string, bound *authenticationv1.BoundObjectReference) (*rest.Config, error) {
	request, err := s.Client.CoreV1().ServiceAccounts(namespace).CreateToken(ctx, name, &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(tokenSeconds), BoundObjectRef: bound},
	}, metav1.CreateOptions{})
	if err != nil {
		return nil, fmt.Errorf("request a token for %s/%s: %w", namespace, name, err)
	}
	return s.TokenConfig(request.Status.Token), nil
}

// WriteKubeconfig saves a config among the server's files, and returns the path.
func (s *Server) WriteKubeconfig(config *rest.Config) (string, error) {
	const name = "lab"
	content, err := clientcmd.Write(clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{name: {Server: config.Host, CertificateAuthorityData: config.CAData}},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{name: {
			Token: config.BearerToken, ClientCertificateData: config.CertData, ClientKeyData: config.KeyData,
		}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	})
	if err != nil {
		return "", err
	}
	file, err := os.CreateTemp(s.Dir, "kubeconfig-")
	if err != nil {
		return "", err
	}
	_, err = file.Write(content)
	return file.Name(), errors.Join(err, file.Close())
}

// UserKubeconfig writes a kubeconfig for any user and groups, and returns its path.
func (s *Server) UserKubeconfig(user string, groups ...string) (string, error) {
	config, err := s.UserConfig(user, groups...)
	if err != nil {
		return "", err
	}
	return s.WriteKubeconfig(config)
}

// ServingCert returns a certificate and key that the cluster's CA has signed for these names and addresses.
func (s *Server) ServingCert(names ...string) (pki.Pair, error) { return s.ca.Server(names...) }

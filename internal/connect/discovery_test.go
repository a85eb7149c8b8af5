package connect

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/mooring-dev/mooring/api/state"
	"github.com/mooring-dev/mooring/test/apiserver"
	"github.com/mooring-dev/mooring/test/expect"
)

func TestOnlyTheClustersOwnServerAnswers(t *testing.T) {
	server := apiserver.New(t, apiserver.Options{NoAudit: true})
	stranger := httptest.NewTLSServer(http.NotFoundHandler())
	defer stranger.Close()
	conn, err := Open(t.Context(), Options{Kubeconfig: server.Kubeconfig})
	expect.Must(t, err)
	for url, want := range map[string]bool{server.URL: true, stranger.URL: false} {
		address, err := state.NewAPIServer(url, state.SourceKubeProxyConfig)
		expect.Must(t, err)
		if got := conn.Probe(t.Context(), address, nil) == nil; got != want {
			t.Errorf("%s answers: %t", url, got)
		}
	}
}

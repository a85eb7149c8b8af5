package manifests_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/mooring-dev/mooring/manifests"
	"github.com/mooring-dev/mooring/test/apiserver"
	"github.com/mooring-dev/mooring/test/expect"
)

var running *apiserver.Server

var startInstalled = sync.OnceValue(func() error {
	admission, err := filepath.Abs("testdata/strict-admission.yaml")
	if err != nil {
		return err
	}
	ctx := context.Background()
	running, err = apiserver.Start(ctx, apiserver.Options{NoAudit: true, Flags: []string{"--admission-control-config-file=" + admission}})
	if err != nil {
		return err
	}
	return running.Apply(ctx, manifests.Install())
})

func TestMain(m *testing.M) {
	code := m.Run()
	if running != nil {
		if err := running.Close(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			code = 1
		}
	}
	os.Exit(code)
}

// installed returns the API server that the tests share, with install.yaml applied.
func installed(t *testing.T) *apiserver.Server {
	t.Helper()
	if testing.Short() {
		expect.Skip(t, "-short leaves out the tests that need an API server")
	}
	expect.Must(t, startInstalled())
	return running
}

func clientFor(t *testing.T, config *rest.Config) kubernetes.Interface {
	t.Helper()
	client, err := kubernetes.NewForConfig(config)
	expect.Must(t, err)
	return client
}

package cli_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/test/apiserver"
	"github.com/mooring-dev/mooring/test/expect"
)

func TestExplainQuotesARefusedWrite(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.install()
	c.configure()
	c.Policy(t, apiserver.Rule{Resources: []string{"nodes"}}, "!('"+api.LabelKubeProxy+"' in object.metadata.labels)", "ask the network team")
	c.addNode("new", "where=factory", factsOf(api.CauseNoProxy))
	c.startCoordinator()
	expect.Eventually(t, "the Node to have the refusal", func(context.Context) error {
		if annotations := c.nodes()["new"].Annotations; !strings.Contains(annotations[api.AnnotationLabelWarnings], "ask the network team") {
			return fmt.Errorf("it has %v", annotations)
		}
		return nil
	})
	got := c.run("explain", "new")
	c.expect(got, 1, string(api.ReasonLabelsBlocked), "WriteRefused: cannot change the label "+api.LabelKubeProxy, "ask the network team")
	if strings.Contains(got.out, "has our proxy") {
		t.Errorf("explain claims a proxy:\n%s", got)
	}
	t.Log(got)
}

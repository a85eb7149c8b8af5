package coordinator_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/state"
	"github.com/mooring-dev/mooring/internal/probe"
	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/sitetest"
)

func TestProbesFollowTheirTemplates(t *testing.T) {
	c := newCluster(t)
	daemonSets := c.Client.AppsV1().DaemonSets(namespace)
	await := func(name, release string) (ds *appsv1.DaemonSet) {
		t.Helper()
		expect.Eventually(t, name, func(ctx context.Context) (err error) {
			if ds, err = daemonSets.Get(ctx, name, metav1.GetOptions{}); err == nil && ds.Spec.Template.Labels["release"] != release {
				return fmt.Errorf("its pods have the labels %v", ds.Spec.Template.Labels)
			}
			return err
		})
		return ds
	}
	setRelease := func(value string) {
		_, err := c.Client.CoreV1().PodTemplates(namespace).Patch(context.WithoutCancel(t.Context()), api.ProbeName, types.MergePatchType,
			[]byte(`{"template": {"metadata": {"labels": {"release": `+value+`}}}}`), metav1.PatchOptions{})
		expect.Must(t, err)
	}
	defer setRelease("null")
	leader := c.lead()
	await(api.NeighbourName, "")
	if owner := metav1.GetControllerOf(await(api.ProbeName, "")); owner == nil || owner.Kind != "PodTemplate" {
		t.Errorf("it would outlive an uninstall: its owner is %v", owner)
	}

	t.Log("An upgrade waits for the end of a pause, and a deleted DaemonSet comes back.")
	c.configure("")
	pause := func(value string) {
		_, err := c.Client.CoreV1().ConfigMaps(namespace).Patch(t.Context(), api.ConfigName, types.MergePatchType,
			fmt.Appendf(nil, `{"metadata": {"annotations": {%q: %s}}}`, api.AnnotationPaused, value), metav1.PatchOptions{})
		expect.Must(t, err)
	}
	pause(`"true"`)
	mark := c.settle()
	setRelease(`"next"`)
	expect.Consistently(t, "no writes", lull, c.noWritesSince(mark))
	pause("null")
	await(api.ProbeName, "next")
	expect.Must(t, daemonSets.Delete(t.Context(), api.NeighbourName, metav1.DeleteOptions{}))
	await(api.NeighbourName, "")

	t.Log("Neither kubectl rollout restart nor a new leader causes a write.")
	mark = c.settle()
	_, err := daemonSets.Patch(t.Context(), api.ProbeName, types.MergePatchType,
		[]byte(`{"spec": {"template": {"metadata": {"annotations": {"kubectl.kubernetes.io/restartedAt": "now"}}}}}`), metav1.PatchOptions{})
	expect.Must(t, err)
	leader.stop()
	c.lead()
	expect.Consistently(t, "no writes", lull, c.noWritesSince(mark))
}

func TestEcho(t *testing.T) {
	url := newCluster(t).lead().url
	for _, size := range []int{1, 1500, probe.MaxEchoBytes} {
		conn, err := net.Dial("tcp", strings.TrimPrefix(url, "http://"))
		expect.Must(t, err)
		if err := probe.Echo(conn, size); err != nil {
			t.Errorf("%d bytes: %v", size, err)
		}
		conn.Close()
	}
	resp, err := http.Post(url+probe.EchoPath, "text/html", strings.NewReader(strings.Repeat("x", probe.MaxEchoBytes+1)))
	expect.Must(t, err)
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusBadRequest {
		t.Errorf("a body over the limit gets %s", resp.Status)
	}
}

func TestSiteOverridesTheSwitchesOfChecks(t *testing.T) {
	c := newCluster(t)
	c.configure("checks: {dns: false}")
	c.site("plain")
	sitetest.Create(t, c.Server, "island", "{nodeCIDRs: [10.20.0.0/16], checks: {dns: true, otherNode: false}}")
	c.lead()
	expect.Eventually(t, "the switches in mooring-state", func(ctx context.Context) error {
		cm, err := c.Client.CoreV1().ConfigMaps(namespace).Get(ctx, api.StateName, metav1.GetOptions{})
		if err != nil {
			return err
		}
		published, err := state.Parse(cm.Data[state.Key])
		for site, want := range map[string]state.SkippedChecks{"": {DNS: true}, "plain": {DNS: true}, "island": {OtherNode: true}} {
			if got := published.SkippedIn(site); got != want {
				return fmt.Errorf("Site %q skips %+v", site, got)
			}
		}
		return err
	})
}

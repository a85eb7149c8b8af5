package upgrade_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/state"
	"github.com/mooring-dev/mooring/api/v1alpha1"
	"github.com/mooring-dev/mooring/test/expect"
)

// records are what must survive a change of version.
type records struct {
	// Documents may gain fields and list items, and must lose none. They are plain JSON values, because
	// today's Go types would hide a field that only the release knows.
	Documents map[string]any
	// Proxies are by the name of their Site.
	Proxies map[string]proxy
}

// proxy is a Site's DaemonSet.
type proxy struct {
	UID      string
	Selector *metav1.LabelSelector
	Template corev1.PodTemplateSpec
}

// checkSurvived returns what the cluster has lost of the release's records. The proxies must run the release's pod
// template, with these changes to its arguments.
func (c *cluster) checkSurvived(ctx context.Context, before records, changes *strings.Replacer) error {
	now, err := c.records(ctx)
	if err != nil {
		return err
	}
	// The revision is a hash of the template, and the facts and the status quote it.
	encoded, err := json.Marshal(before)
	text := changes.Replace(string(encoded))
	for site, p := range before.Proxies {
		text = strings.ReplaceAll(text, p.revision(), now.Proxies[site].revision())
	}
	var want records
	if err := errors.Join(err, json.Unmarshal([]byte(text), &want)); err != nil {
		return err
	}
	if diff := cmp.Diff(want.Proxies, now.Proxies); diff != "" {
		return fmt.Errorf("the proxies differ (-want +got):\n%s", diff)
	}
	return checkContains("", now.Documents, want.Documents)
}

func (p proxy) revision() string { return p.Template.Annotations["mooring.dev/revision"] }

func (c *cluster) records(ctx context.Context) (records, error) {
	published, err := c.publishedState(ctx)
	if err != nil {
		return records{}, err
	}
	documents := map[string]any{"last good config": published.LastGoodConfig}
	found := records{Proxies: map[string]proxy{}}
	for _, node := range c.outside {
		object, err := node.Object(ctx)
		if err != nil {
			return records{}, err
		}
		documents["Node "+node.Name] = map[string]any{
			"labels":       object.Labels,
			"reason":       object.Annotations[api.AnnotationReason],
			"owned-labels": json.RawMessage(object.Annotations[api.AnnotationOwnedLabels]),
			"facts":        json.RawMessage(object.Annotations[api.AnnotationFacts]),
		}
		site, err := c.Dynamic.Resource(v1alpha1.SiteResource).Get(ctx, node.Name, metav1.GetOptions{})
		if err != nil {
			return records{}, err
		}
		documents["Site "+node.Name] = map[string]any{
			"uid": site.GetUID(), "finalizers": site.GetFinalizers(), "spec": site.Object["spec"], "status": site.Object["status"],
		}
		daemonSet, err := c.Client.AppsV1().DaemonSets(api.DefaultNamespace).Get(ctx, api.DaemonSetName(node.Name), metav1.GetOptions{})
		if err != nil {
			return records{}, err
		}
		if found.Proxies[node.Name], err = c.proxyOf(ctx, daemonSet); err != nil {
			return records{}, err
		}
	}
	encoded, err := json.Marshal(documents)
	if err != nil {
		return records{}, fmt.Errorf("a Node's facts or ownership record is missing or malformed: %w", err)
	}
	err = json.Unmarshal(encoded, &found.Documents)
	return found, err
}

func (c *cluster) proxyOf(ctx context.Context, daemonSet *appsv1.DaemonSet) (proxy, error) {
	pods, err := c.Client.CoreV1().Pods(api.DefaultNamespace).List(ctx, metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(daemonSet.Spec.Selector)})
	if err != nil {
		return proxy{}, err
	}
	p := proxy{string(daemonSet.UID), daemonSet.Spec.Selector, daemonSet.Spec.Template}
	if len(pods.Items) != 1 || pods.Items[0].Annotations["mooring.dev/revision"] != p.revision() {
		return proxy{}, fmt.Errorf("%s does not have one pod, of its current template", daemonSet.Name)
	}
	if containers := pods.Items[0].Status.ContainerStatuses; len(containers) == 0 || !containers[0].Ready || containers[0].RestartCount > 0 {
		return proxy{}, fmt.Errorf("the pod of %s does not run, or has been restarted", daemonSet.Name)
	}
	return p, nil
}

// countNewProxies watches the proxies' pods. The function that it returns ends the watch, and counts those that were created.
func (c *cluster) countNewProxies() func() int {
	c.t.Helper()
	client, options := c.Client.CoreV1().Pods(api.DefaultNamespace), metav1.ListOptions{LabelSelector: api.LabelAppName + "=" + api.KubeProxyName}
	pods, err := client.List(c.t.Context(), options)
	expect.Must(c.t, err)
	options.ResourceVersion = pods.ResourceVersion
	watcher, err := client.Watch(c.t.Context(), options)
	expect.Must(c.t, err)
	count := make(chan int, 1)
	go func() {
		created := 0
		for event := range watcher.ResultChan() {
			if event.Type == watch.Added {
				created++
			}
		}
		count <- created
	}()
	return func() int {
		watcher.Stop()
		return <-count
	}
}

func (c *cluster) publishedState(ctx context.Context) (state.State, error) {
	configMap, err := c.Client.CoreV1().ConfigMaps(api.DefaultNamespace).Get(ctx, api.StateName, metav1.GetOptions{})
	if err != nil {
		return state.State{}, err
	}
	return state.Parse(configMap.Data[state.Key])
}

// watchLabels watches the Nodes, to catch a label that is removed and then put back. The function that it returns ends
// the watch, and reports the first label that a Node lost.
func (c *cluster) watchLabels() func() error {
	c.t.Helper()
	client := c.Client.CoreV1().Nodes()
	nodes, err := client.List(c.t.Context(), metav1.ListOptions{})
	expect.Must(c.t, err)
	before := map[string]map[string]string{}
	for _, node := range nodes.Items {
		before[node.Name] = node.Labels
	}
	watcher, err := client.Watch(c.t.Context(), metav1.ListOptions{ResourceVersion: nodes.ResourceVersion})
	expect.Must(c.t, err)
	ended := make(chan error, 1)
	go func() { ended <- firstLostLabel(watcher, before) }()
	return func() error {
		defer watcher.Stop()
		select {
		case err := <-ended:
			return err
		default:
			return nil
		}
	}
}

func firstLostLabel(watcher watch.Interface, before map[string]map[string]string) error {
	for event := range watcher.ResultChan() {
		node, ok := event.Object.(*corev1.Node)
		if !ok {
			return fmt.Errorf("the watch on the Nodes failed: %v", event.Object)
		}
		for key, want := range before[node.Name] {
			if got, found := node.Labels[key]; !found || got != want {
				return fmt.Errorf("%s lost the label %s=%s", node.Name, key, want)
			}
		}
	}
	return errors.New("the watch on the Nodes ended early")
}

// mayChange are the JSON fields that hold text for people, or the time of a write.
var mayChange = []string{"message", "detail", "lastTransitionTime"}

// checkContains returns an error for each part of the JSON value want that got lacks. The order of a list is ignored.
func checkContains(path string, got, want any) error {
	var lost []error
	switch want := want.(type) {
	case map[string]any:
		fields, _ := got.(map[string]any)
		for _, key := range slices.Sorted(maps.Keys(want)) {
			if !slices.Contains(mayChange, key) {
				lost = append(lost, checkContains(path+"/"+key, fields[key], want[key]))
			}
		}
	case []any:
		items, _ := got.([]any)
		for _, wanted := range want {
			if !slices.ContainsFunc(items, func(item any) bool { return checkContains(path, item, wanted) == nil }) {
				lost = append(lost, fmt.Errorf("%s had the item %v, and is now %v", path, wanted, got))
			}
		}
	default:
		if got != want {
			return fmt.Errorf("%s was %#v, and is now %#v", path, want, got)
		}
	}
	return errors.Join(lost...)
}

func TestCheckContains(t *testing.T) {
	const before = `{"role": "", "count": 1, "items": [{"type": "Ready", "message": "old"}]}`
	for after, survives := range map[string]bool{
		`{"role": "", "count": 1, "new": 2, "items": [{"type": "New"}, {"type": "Ready", "message": "new", "new": 2}]}`: true,
		`{"count": 1, "items": [{"type": "Ready"}]}`:             false,
		`{"role": "", "count": 0, "items": [{"type": "Ready"}]}`: false,
		`{"role": "", "count": 1, "items": [{"type": "New"}]}`:   false,
		`{"role": "", "count": 1}`:                               false,
	} {
		var got, want any
		expect.Must(t, errors.Join(json.Unmarshal([]byte(after), &got), json.Unmarshal([]byte(before), &want)))
		if err := checkContains("", got, want); (err == nil) != survives {
			t.Errorf("%s: want survives=%t, got %v", after, survives, err)
		}
	}
}

// Package slim reads Nodes without the fields that make them large.
//
// Most of a Node is its list of images, and every event of a watch carries all
// of it. Cutting that from the bytes is far cheaper than decoding and then
// collecting it.
package slim

import (
	"bytes"
	"net/http"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/mooring-dev/mooring/internal/informer"
)

// Nodes returns a client whose Nodes may lack their managedFields, images,
// capacity and allocatable. It cannot write, since that would erase them.
func Nodes(config *rest.Config, httpClient *http.Client) (informer.Client[*corev1.NodeList], error) {
	config = rest.CopyConfig(config)
	config.APIPath, config.GroupVersion = "/api", &corev1.SchemeGroupVersion
	config.NegotiatedSerializer = codecs{scheme.Codecs.WithoutConversion()}
	client, err := rest.RESTClientForConfigAndClient(config, httpClient)
	if err != nil {
		return nil, err
	}
	return corev1client.New(client).Nodes(), nil
}

// Protobuf field numbers, which Kubernetes can never change.
const (
	envelopeType, envelopeObject                    = 1, 2
	listItems                                       = 2
	nodeMetadata, nodeStatus                        = 1, 3
	metadataManagedFields                           = 17
	statusCapacity, statusAllocatable, statusImages = 1, 2, 8
)

// cuts lists the fields to drop from a message. A nil value drops the whole field, and any other applies to its subfields.
type cuts map[protowire.Number]cuts

var (
	nodeCuts = cuts{
		nodeMetadata: {metadataManagedFields: nil},
		nodeStatus:   {statusCapacity: nil, statusAllocatable: nil, statusImages: nil},
	}
	kinds = []struct {
		header []byte
		cuts   cuts
	}{
		{headerOf("Node"), cuts{envelopeObject: nodeCuts}},
		{headerOf("NodeList"), cuts{envelopeObject: {listItems: nodeCuts}}},
	}
)

// headerOf returns the bytes with which an API server begins an object of this kind.
func headerOf(kind string) []byte {
	typeMeta, _ := (&runtime.TypeMeta{APIVersion: "v1", Kind: kind}).Marshal() // strings always encode
	return protowire.AppendBytes(protowire.AppendTag([]byte("k8s\x00"), envelopeType, protowire.BytesType), typeMeta)
}

type codecs struct{ runtime.NegotiatedSerializer }

func (c codecs) DecoderToVersion(whole runtime.Decoder, version runtime.GroupVersioner) runtime.Decoder {
	return c.NegotiatedSerializer.DecoderToVersion(decoder{whole}, version)
}

type decoder struct{ whole runtime.Decoder }

func (d decoder) Decode(data []byte, defaults *schema.GroupVersionKind, into runtime.Object) (runtime.Object, *schema.GroupVersionKind, error) {
	return d.whole.Decode(cut(data), defaults, into)
}

// cut drops the unused fields from an encoded Node or NodeList. It returns JSON, other kinds and malformed messages unchanged.
func cut(data []byte) []byte {
	for _, kind := range kinds {
		if message, found := bytes.CutPrefix(data, kind.header); found {
			if short, ok := kind.cuts.appendRest(append(make([]byte, 0, len(data)/3), kind.header...), message); ok {
				return short
			}
		}
	}
	return data
}

// appendRest appends what is left of a message, and reports whether that was well formed.
func (c cuts) appendRest(out, message []byte) ([]byte, bool) {
	for len(message) > 0 {
		number, wireType, size := protowire.ConsumeField(message)
		if size < 0 {
			return nil, false
		}
		field := message[:size]
		message = message[size:]
		switch inner, listed := c[number]; {
		case !listed || wireType != protowire.BytesType:
			out = append(out, field...)
		case inner != nil:
			_, _, tagSize := protowire.ConsumeTag(field)
			value, _ := protowire.ConsumeBytes(field[tagSize:])
			start := len(out) + tagSize
			filled, ok := inner.appendRest(append(out, field[:tagSize]...), value)
			if !ok {
				return nil, false
			}
			out = slices.Insert(filled, start, protowire.AppendVarint(nil, uint64(len(filled)-start))...)
		}
	}
	return out, true
}

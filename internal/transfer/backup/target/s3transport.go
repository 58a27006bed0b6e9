package target

import (
	"bufio"
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/minio/minio-go/v7"
)

// newTransport trusts the certificates in the file caBundle, if one is named, beside the system's.
func newTransport(caBundle string) (*http.Transport, error) {
	transport, err := minio.DefaultTransport(true)
	if err != nil || caBundle == "" {
		return transport, err
	}
	text, err := readText(caBundle)
	if err != nil {
		return nil, fmt.Errorf("the CA bundle for S3: %w", err)
	}
	roots, err := x509.SystemCertPool()
	if err != nil {
		return nil, err
	}
	if !roots.AppendCertsFromPEM([]byte(text)) {
		return nil, fmt.Errorf("the CA bundle for S3, %s, holds no certificate in PEM form", caBundle)
	}
	transport.TLSClientConfig.RootCAs = roots
	return transport, nil
}

// listingCheck refuses a reply to a listing that is not one. The client takes any XML for an empty bucket: a web page,
// or the list of buckets from a server that does not know virtual hosts.
type listingCheck struct{ http.RoundTripper }

// rootWithin is how far into a listing its root element may lie.
const rootWithin = 512

func (c listingCheck) RoundTrip(request *http.Request) (*http.Response, error) {
	reply, err := c.RoundTripper.RoundTrip(request)
	if err != nil || reply.StatusCode != http.StatusOK || !request.URL.Query().Has("list-type") {
		return reply, err
	}
	body := bufio.NewReaderSize(reply.Body, rootWithin)
	start, err := body.Peek(rootWithin)
	if !bytes.Contains(start, []byte("ListBucket")) {
		reply.Body.Close()
		if err == nil || errors.Is(err, io.EOF) {
			err = errors.New("the reply is not a bucket's listing; check the endpoint and addressing settings")
		}
		return nil, err
	}
	reply.Body = struct {
		io.Reader
		io.Closer
	}{body, reply.Body}
	return reply, nil
}

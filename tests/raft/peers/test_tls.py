import pytest
from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.x509.oid import NameOID

from leveret.raft.peers.tls import common_name, issue_identity

SECRET = "twenty characters or more"
LONG_NAME = "ü" * 200


@pytest.fixture(scope="module")
def identity():
    return issue_identity(LONG_NAME, SECRET)


def test_nodes_with_one_secret_share_an_authority_but_no_key(identity):
    other = issue_identity("other", SECRET)
    assert other.authority == identity.authority
    assert other.private_key != identity.private_key
    authority = x509.load_pem_x509_certificate(other.authority)
    x509.load_pem_x509_certificate(identity.certificate).verify_directly_issued_by(authority)


def test_another_secret_is_another_authority(identity):
    authority = x509.load_pem_x509_certificate(issue_identity("other", SECRET + "\udcff").authority)
    with pytest.raises(InvalidSignature):
        x509.load_pem_x509_certificate(identity.certificate).verify_directly_issued_by(authority)


def test_a_certificate_names_its_node_whatever_the_name(identity):
    [name] = x509.load_pem_x509_certificate(identity.certificate).subject.get_attributes_for_oid(NameOID.COMMON_NAME)
    assert name.value == common_name(LONG_NAME) != common_name(LONG_NAME + "2")


def test_certificates_are_valid_whatever_the_clock_says(identity):
    for certificate in x509.load_pem_x509_certificates(identity.authority + identity.certificate):
        assert certificate.not_valid_before_utc.year < 1970
        assert certificate.not_valid_after_utc.year == 9999


def test_the_private_key_stays_out_of_logs(identity):
    assert "PRIVATE" not in repr(identity)

from base64 import b64encode

import urllib3


def test_a_remote_guest_is_refused_under_a_name_that_another_site_could_own(start_cluster):
    node = start_cluster(1, options=["--allow-remote-guest"])[0]

    def status(host):
        headers = {"Host": host, "Authorization": f"Basic {b64encode(b'guest:guest').decode()}"}
        return urllib3.request("GET", f"{node.http_url}/api/whoami", headers=headers).status

    assert [status(host) for host in ("localhost:15672", "n0", "192.0.2.7:80", "[::1]:15672")] == [200] * 4
    assert [status(host) for host in ("shop.example", "shop.:15672", "127.0.0.1.example", "[")] == [401] * 4

"""The page's requests. Each one only unpacks its arguments, and calls the station."""

from __future__ import annotations

import os
from typing import Any

from flask import Flask, Response, request, send_file
from werkzeug.exceptions import BadRequest, HTTPException, NotFound, RequestEntityTooLarge

from timlcy._page.guard import Guard
from timlcy._page.station import NotNowError, Station, as_jpeg
from timlcy._support import limits
from timlcy._support.documents import parse_json
from timlcy._support.errors import Error

Reply = dict[str, Any]


def make_app(station: Station, guard: Guard) -> Flask:
    app, examples = Flask(__package__), station.examples
    app.json.sort_keys = False  # type: ignore[attr-defined]
    app.config["MAX_CONTENT_LENGTH"] = limits.UPLOAD_BYTES
    app.before_request(guard.check)
    app.after_request(guard.finish)
    app.register_error_handler(HTTPException, lambda e: ({"error": e.description}, e.code))
    too_large = {"error": f"a request may have at most {limits.UPLOAD_BYTES // 2**20} MiB"}
    app.register_error_handler(RequestEntityTooLarge, lambda e: (too_large, 413))
    # A mistake in the request; a request that comes at a bad moment; the board's own failures.
    for kind, status in ((Error, 400), (NotNowError, 409), (OSError, 507), (MemoryError, 507)):
        app.register_error_handler(kind, lambda e, code=status: ({"error": str(e)}, code))
    app.register_error_handler(FileNotFoundError, lambda e: ({"error": str(e)}, 404))

    @app.get("/")
    def page() -> Response:
        return app.send_static_file("index.html")

    @app.get("/api/state")
    def state() -> Reply:
        return station.state()

    @app.get("/frame.jpg")
    def frame() -> Response:
        return Response(station.picture("answer" in request.args), mimetype="image/jpeg")

    @app.post("/api/geometry")
    def set_geometry() -> Reply:
        given = _json_body()
        station.set_geometry(given.get("line"), given.get("region"))
        return station.state()

    @app.post("/api/predict")
    def predict() -> Reply:
        return station.predict(_image_body())

    @app.get("/api/examples")
    def list_examples() -> Reply:
        return {"classes": [{"label": k, "names": v} for k, v in examples.listing().items()]}

    @app.get("/example.jpg")
    def preview() -> Response:
        image = examples.preview(request.args.get("label"), request.args.get("name"))
        return Response(as_jpeg(image), mimetype="image/jpeg")

    @app.post("/api/examples")
    def add_example() -> Reply:
        if "label" in request.args:
            with station.changing_examples():
                name = examples.add_photo(request.args["label"], _image_body())
        else:
            name = station.keep_frame(_json_body().get("label"))
        return {"kept": name is not None, "name": name}

    @app.patch("/api/examples")
    def relabel_example() -> Reply:
        given = _json_body()
        with station.changing_examples():
            examples.relabel(given.get("label"), given.get("name"), given.get("to"))
        return {}

    @app.delete("/api/examples")
    def delete_example() -> Reply:
        given = _json_body()
        with station.changing_examples():
            examples.delete(given.get("label"), given.get("name"))
        return {}

    @app.post("/api/teach")
    def teach() -> Reply:
        _json_body()
        station.teach()
        return {"out": station.teacher.out, **station.state()["model"]}

    @app.get("/model.timlcy")
    def model() -> Response:
        if not station.has_saved_model:
            raise NotFound("nothing has been taught here yet")
        return send_file(os.path.abspath(station.teacher.out), as_attachment=True)

    return app


def _json_body() -> dict[str, Any]:
    given = parse_json(request.get_data(), "the request")
    if not isinstance(given, dict):
        raise BadRequest("the request must be a JSON object, such as {}")
    return given


def _image_body() -> bytes:
    if not (content := request.get_data()):
        raise BadRequest("send an image file's bytes as the request's body")
    return content

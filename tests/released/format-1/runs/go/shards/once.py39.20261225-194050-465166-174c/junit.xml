<?xml version="1.0" encoding="utf-8"?>
<testsuites><testsuite name="once.py39.20261225-194050-465166-174c" tests="2" errors="1" failures="0" skipped="0" time="3.924"><properties><property name="relgate.format" value="1" /><property name="relgate.id" value="once.py39.20261225-194050-465166-174c" /><property name="relgate.plan_hash" value="6c6e92ef756d5495e04b21a36b24c3320bcf3091f319769b5f9fa0cd7d07e549" /><property name="relgate.plan" value="{&quot;run&quot;: &quot;20261225-194050-194294&quot;, &quot;commit&quot;: &quot;46eb46e2564f&quot;, &quot;source&quot;: &quot;12c886c9594f&quot;, &quot;lock&quot;: &quot;py39:4568da326d0b&quot;, &quot;wheel&quot;: &quot;&quot;, &quot;image&quot;: &quot;&quot;, &quot;backend&quot;: &quot;local&quot;, &quot;options&quot;: &quot;release&quot;}" /><property name="relgate.suite" value="once" /><property name="relgate.env" value="py39" /><property name="relgate.regions" value="[&quot;us-west-2&quot;, &quot;us-east-1&quot;]" /><property name="relgate.narrowed" value="" /><property name="relgate.earlier" value="[]" /><property name="relgate.python" value="3.9.18" /><property name="relgate.packages" value="{&quot;execnet&quot;: &quot;2.1.2&quot;, &quot;jsonschema_specifications&quot;: &quot;2025.9.1&quot;, &quot;antlr4_python3_runtime&quot;: &quot;4.9.3&quot;, &quot;graphql_relay&quot;: &quot;3.2.0&quot;, &quot;botocore&quot;: &quot;1.42.97&quot;, &quot;attrs&quot;: &quot;25.4.0&quot;, &quot;cloudpickle&quot;: &quot;3.1.3&quot;, &quot;fastapi&quot;: &quot;0.128.8&quot;, &quot;sagemaker_core&quot;: &quot;1.0.78&quot;, &quot;schema&quot;: &quot;0.7.8&quot;, &quot;pytz&quot;: &quot;2026.6&quot;, &quot;python_dateutil&quot;: &quot;2.9.0.post0&quot;, &quot;annotated_doc&quot;: &quot;0.0.5&quot;, &quot;platformdirs&quot;: &quot;4.4.0&quot;, &quot;pydantic_core&quot;: &quot;2.46.5&quot;, &quot;google_pasta&quot;: &quot;0.2.0&quot;, &quot;graphql_core&quot;: &quot;3.2.14&quot;, &quot;pydantic&quot;: &quot;2.13.5&quot;, &quot;referencing&quot;: &quot;0.36.2&quot;, &quot;mock&quot;: &quot;4.0.3&quot;, &quot;psutil&quot;: &quot;7.2.2&quot;, &quot;iniconfig&quot;: &quot;2.1.0&quot;, &quot;pox&quot;: &quot;0.3.7&quot;, &quot;tblib&quot;: &quot;3.2.2&quot;, &quot;certifi&quot;: &quot;2026.10.19.post1&quot;, &quot;anyio&quot;: &quot;4.12.1&quot;, &quot;click&quot;: &quot;8.1.8&quot;, &quot;markdown_it_py&quot;: &quot;3.0.0&quot;, &quot;tomli&quot;: &quot;2.5.0&quot;, &quot;pygments&quot;: &quot;2.21.1&quot;, &quot;requests&quot;: &quot;2.32.5&quot;, &quot;starlette&quot;: &quot;0.49.3&quot;, &quot;pytest&quot;: &quot;8.4.2&quot;, &quot;pytest_xdist&quot;: &quot;3.8.0&quot;, &quot;graphene&quot;: &quot;3.4.3&quot;, &quot;mdurl&quot;: &quot;0.1.2&quot;, &quot;pyyaml&quot;: &quot;6.0.3&quot;, &quot;uvicorn&quot;: &quot;0.39.0&quot;, &quot;dill&quot;: &quot;0.4.1&quot;, &quot;jmespath&quot;: &quot;1.1.0&quot;, &quot;boto3&quot;: &quot;1.42.97&quot;, &quot;exceptiongroup&quot;: &quot;1.3.2&quot;, &quot;omegaconf&quot;: &quot;2.3.1&quot;, &quot;charset_normalizer&quot;: &quot;3.5.3&quot;, &quot;ppft&quot;: &quot;1.7.8&quot;, &quot;smdebug_rulesconfig&quot;: &quot;1.0.1&quot;, &quot;packaging&quot;: &quot;24.2&quot;, &quot;pandas&quot;: &quot;2.3.3&quot;, &quot;idna&quot;: &quot;3.20&quot;, &quot;six&quot;: &quot;1.17.0&quot;, &quot;rpds_py&quot;: &quot;0.27.1&quot;, &quot;jsonschema&quot;: &quot;4.25.1&quot;, &quot;tqdm&quot;: &quot;4.70.1&quot;, &quot;typing_inspection&quot;: &quot;0.4.2&quot;, &quot;importlib_metadata&quot;: &quot;6.11.0&quot;, &quot;rich&quot;: &quot;14.3.4&quot;, &quot;numpy&quot;: &quot;2.0.2&quot;, &quot;zipp&quot;: &quot;3.23.1&quot;, &quot;annotated_types&quot;: &quot;0.7.0&quot;, &quot;urllib3&quot;: &quot;1.26.20&quot;, &quot;h11&quot;: &quot;0.16.0&quot;, &quot;pluggy&quot;: &quot;1.6.0&quot;, &quot;multiprocess&quot;: &quot;0.70.19&quot;, &quot;typing_extensions&quot;: &quot;4.16.0&quot;, &quot;sagemaker&quot;: &quot;2.257.7&quot;, &quot;tzdata&quot;: &quot;2026.6&quot;, &quot;pathos&quot;: &quot;0.3.5&quot;, &quot;s3transfer&quot;: &quot;0.16.1&quot;, &quot;docker&quot;: &quot;7.2.0&quot;, &quot;protobuf&quot;: &quot;6.33.6&quot;}" /><property name="relgate.wheels" value="[]" /><property name="relgate.endpoint" value="http://127.0.0.1:46517" /><property name="relgate.finished" value="true" /><property name="relgate.seal" value="7245bc5f6d5559b8e0ebc73dc3e522446accd0ca40c5911f6da518d704c10649" /></properties><testcase name="test_trains" classname="suites/once/test_once.py" time="1.802"><properties><property name="relgate.test" value="suites/once/test_once.py::test_trains" /><property name="relgate.region" value="us-west-2" /><property name="relgate.outcome" value="infra" /><property name="relgate.also" value="[]" /><property name="relgate.started" value="1798227653.8360004" /><property name="relgate.waited" value="0" /><property name="relgate.jobs" value="[{&quot;attempt&quot;: &quot;8d36ef32b0d1&quot;, &quot;kind&quot;: &quot;training&quot;, &quot;name&quot;: &quot;py39-2026-12-25-19-40-54-584&quot;, &quot;region&quot;: &quot;us-west-2&quot;, &quot;status&quot;: &quot;Failed&quot;, &quot;secondary_status&quot;: &quot;Failed&quot;, &quot;reason&quot;: &quot;CapacityError: Unable to provision requested ML compute capacity. Please retry using a different ML instance type.&quot;, &quot;image&quot;: &quot;123456789012.dkr.ecr.us-west-2.amazonaws.com/py39:cpu-py39&quot;, &quot;instances&quot;: {&quot;ml.c5.xlarge&quot;: 1}, &quot;endpoint&quot;: &quot;127.0.0.1&quot;, &quot;token&quot;: &quot;db8cc64233454688&quot;, &quot;parent&quot;: &quot;&quot;, &quot;queued&quot;: 0, &quot;error_code&quot;: &quot;&quot;, &quot;objectives&quot;: 0, &quot;stopped_by&quot;: &quot;&quot;, &quot;ran&quot;: {}, &quot;billable_seconds&quot;: 0, &quot;log_tail&quot;: &quot;&quot;, &quot;created&quot;: 1798227654.783159, &quot;at&quot;: 1798227655.1691494}]" /><property name="relgate.runtimes" value="[]" /><property name="relgate.notes" value="[]" /><property name="relgate.kind" value="test" /></properties><error message="CapacityError: Unable to provision requested ML compute capacity. Please retry using a different ML instance type.">sagemaker_session = &lt;sagemaker.session.Session object at 0x7fb21f287b50&gt;
image_uri = '123456789012.dkr.ecr.us-west-2.amazonaws.com/py39:cpu-py39'
role = 'SageMakerRole', instance_type = 'ml.c5.xlarge'
tmp_path = PosixPath('/tmp/pytest-of-root/pytest-36/popen-gw0/test_trains0')

    @pytest.mark.release
    def test_trains(sagemaker_session, image_uri, role, instance_type, tmp_path):
        script = tmp_path / "train.py"
        script.write_text("import time; time.sleep(600)" if os.environ.get("HANG_JOB") else "print('trained')")
        estimator = Estimator(
            image_uri, role, 1, instance_type, entry_point=str(script), sagemaker_session=sagemaker_session
        )
&gt;       estimator.fit(wait=not os.environ.get("HANG_JOB"))

suites/once/test_once.py:16: 
_ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ 
/tmp/relgate-ux70oiw3/nox/py39/once/lib/python3.9/site-packages/sagemaker/telemetry/telemetry_logging.py:171: in wrapper
    raise caught_ex
/tmp/relgate-ux70oiw3/nox/py39/once/lib/python3.9/site-packages/sagemaker/telemetry/telemetry_logging.py:142: in wrapper
    response = func(*args, **kwargs)
/tmp/relgate-ux70oiw3/nox/py39/once/lib/python3.9/site-packages/sagemaker/workflow/pipeline_context.py:354: in wrapper
    return run_func(*args, **kwargs)
/tmp/relgate-ux70oiw3/nox/py39/once/lib/python3.9/site-packages/sagemaker/estimator.py:1445: in fit
    self.latest_training_job.wait(logs=logs)
/tmp/relgate-ux70oiw3/nox/py39/once/lib/python3.9/site-packages/sagemaker/estimator.py:2847: in wait
    self.sagemaker_session.logs_for_job(self.job_name, wait=True, log_type=logs)
/tmp/relgate-ux70oiw3/nox/py39/once/lib/python3.9/site-packages/sagemaker/session.py:6556: in logs_for_job
    _logs_for_job(self, job_name, wait, poll, log_type, timeout)
/tmp/relgate-ux70oiw3/nox/py39/once/lib/python3.9/site-packages/sagemaker/session.py:9198: in _logs_for_job
    _check_job_status(job_name, description, "TrainingJobStatus")
_ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ 

job = 'py39-2026-12-25-19-40-54-584'
desc = {'AlgorithmSpecification': {'TrainingImage': '123456789012.dkr.ecr.us-west-2.amazonaws.com/py39:cpu-py39', 'TrainingIn...s': [], 'S3OutputPath': 's3://sagemaker-us-west-2-123456789012/'}, 'EnableInterContainerTrafficEncryption': False, ...}
status_key_name = 'TrainingJobStatus'

    def _check_job_status(job, desc, status_key_name):
        """Check to see if the job completed successfully.
    
        If not, construct and raise a exceptions. (UnexpectedStatusException).
    
        Args:
            job (str): The name of the job to check.
            desc (dict[str, str]): The result of ``describe_training_job()``.
            status_key_name (str): Status key name to check for.
    
        Raises:
            exceptions.CapacityError: If the training job fails with CapacityError.
            exceptions.UnexpectedStatusException: If the training job fails.
        """
        status = desc[status_key_name]
        # If the status is capital case, then convert it to Camel case
        status = _STATUS_CODE_TABLE.get(status, status)
    
        if status == "Stopped":
            logger.warning(
                "Job ended with status 'Stopped' rather than 'Completed'. "
                "This could mean the job timed out or stopped early for some other reason: "
                "Consider checking whether it completed as you expect."
            )
        elif status != "Completed":
            reason = desc.get("FailureReason", "(No reason provided)")
            job_type = status_key_name.replace("JobStatus", " job")
            troubleshooting = (
                "https://docs.aws.amazon.com/sagemaker/latest/dg/"
                "sagemaker-python-sdk-troubleshooting.html"
            )
            message = (
                "Error for {job_type} {job_name}: {status}. Reason: {reason}. "
                "Check troubleshooting guide for common errors: {troubleshooting}"
            ).format(
                job_type=job_type,
                job_name=job,
                status=status,
                reason=reason,
                troubleshooting=troubleshooting,
            )
            if "CapacityError" in str(reason):
&gt;               raise exceptions.CapacityError(
                    message=message,
                    allowed_statuses=["Completed", "Stopped"],
                    actual_status=status,
                )
E               sagemaker.exceptions.CapacityError: Error for Training job py39-2026-12-25-19-40-54-584: Failed. Reason: CapacityError: Unable to provision requested ML compute capacity. Please retry using a different ML instance type.. Check troubleshooting guide for common errors: https://docs.aws.amazon.com/sagemaker/latest/dg/sagemaker-python-sdk-troubleshooting.html

/tmp/relgate-ux70oiw3/nox/py39/once/lib/python3.9/site-packages/sagemaker/session.py:9257: CapacityError</error><system-out>--- Captured stdout call ---
2026-12-25 19:40:54 Starting - Starting the training job
2026-12-25 19:40:54 Pending - Training job waiting for capacity
2026-12-25 19:40:54 Failed - Training job failed.</system-out></testcase><testcase name="test_trains" classname="suites/once/test_once.py" time="2.122"><properties><property name="relgate.test" value="suites/once/test_once.py::test_trains" /><property name="relgate.region" value="us-east-1" /><property name="relgate.outcome" value="passed" /><property name="relgate.also" value="[]" /><property name="relgate.started" value="1798227655.6388528" /><property name="relgate.waited" value="0" /><property name="relgate.jobs" value="[{&quot;attempt&quot;: &quot;91395d2796b7&quot;, &quot;kind&quot;: &quot;training&quot;, &quot;name&quot;: &quot;py39-2026-12-25-19-40-56-006&quot;, &quot;region&quot;: &quot;us-east-1&quot;, &quot;status&quot;: &quot;Completed&quot;, &quot;secondary_status&quot;: &quot;Completed&quot;, &quot;reason&quot;: &quot;&quot;, &quot;image&quot;: &quot;123456789012.dkr.ecr.us-east-1.amazonaws.com/py39:cpu-py39&quot;, &quot;instances&quot;: {&quot;ml.c5.xlarge&quot;: 1}, &quot;endpoint&quot;: &quot;127.0.0.1&quot;, &quot;token&quot;: &quot;34d226486b694872&quot;, &quot;parent&quot;: &quot;&quot;, &quot;queued&quot;: 0, &quot;error_code&quot;: &quot;&quot;, &quot;objectives&quot;: 0, &quot;stopped_by&quot;: &quot;&quot;, &quot;ran&quot;: {&quot;env&quot;: &quot;py39&quot;, &quot;python&quot;: &quot;3.9.18&quot;, &quot;lock&quot;: &quot;326d0b56d724aab1cbabdc116c0f499409d27706378ec8b917cb4dd0f7734f93&quot;, &quot;wheels&quot;: [], &quot;hosts&quot;: &quot;namespaces&quot;, &quot;folder&quot;: &quot;/srv/gate/project/reports/20261225-194050-194294/local/jobs/us-east-1/py39-2026-12-25-19-40-56-006&quot;}, &quot;billable_seconds&quot;: 1, &quot;log_tail&quot;: &quot;&quot;, &quot;created&quot;: 1798227656.1014786, &quot;at&quot;: 1798227657.3867595}]" /><property name="relgate.runtimes" value="[]" /><property name="relgate.notes" value="[]" /><property name="relgate.kind" value="test" /></properties></testcase></testsuite></testsuites>
